"""Sends a run's settings, statistics and videos to Weights & Biases."""

import json
import uuid
from pathlib import Path

from abreast.errors import AbreastError, import_extra
from abreast.learn.runs.run import Run

_ID_FILE = "wandb/run_id"


class WandbLogger:
    """`project` is PROJECT or ENTITY/PROJECT. wandb's own environment variables, such as WANDB_MODE, apply."""

    def __init__(self, run: Run, project: str) -> None:
        self._wandb = import_extra("wandb", "wandb")
        id_file = run.folder / _ID_FILE
        if not id_file.exists():  # A resumed run adds to the same page.
            run.write(_ID_FILE, uuid.uuid4().hex[:12].encode())
        record = json.loads((run.folder / "run.json").read_text(encoding="utf-8"))
        entity, _, name = project.rpartition("/")
        try:
            self._page = self._wandb.init(
                entity=entity or None,
                project=name,
                id=id_file.read_text(encoding="utf-8", errors="replace").strip(),
                name="/".join(run.folder.absolute().parts[-2:]),
                dir=run.folder,
                config={key: value for key, value in record.items() if key != "interface"},
                allow_val_change=True,
                resume="allow",
                reinit="create_new",
                settings=self._wandb.Settings(console="off", quiet=True),
            )
        except (self._wandb.Error, ValueError) as error:
            raise AbreastError(
                f"Weights & Biases did not start: {error} Run `wandb login`, or set WANDB_MODE=offline. "
                "Then repeat the command with --resume."
            ) from None
        # wandb's own step may never go back, but the samples do when a killed run is resumed.
        self._page.define_metric("*", step_metric="samples")

    def add(self, record: dict[str, float]) -> None:
        self._page.log(dict(record))

    def add_video(self, path: Path, samples: float) -> None:
        self._page.log({"video": self._wandb.Video(str(path), format="mp4"), "samples": samples})

    def close(self, failed: bool) -> None:
        self._page.finish(exit_code=int(failed))
