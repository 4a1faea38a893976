from . import arm as arm
