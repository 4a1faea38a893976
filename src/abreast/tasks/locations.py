"""The name of each built-in task, and where its `TaskDefinition` lives.

This file imports nothing, so the tasks can be listed and registered without importing any of them.
"""

# Each location is "module:attribute", with the module relative to `abreast.tasks`.
TASK_LOCATIONS = {
    "go1-walk": "legged.presets:GO1_WALK",
    "walk": "legged.presets:WALK",
    "go1-rough": "legged.presets:GO1_ROUGH",
    "g1-walk": "legged.presets:G1_WALK",
    "panda-reach": "arms.reach:PANDA_REACH",
    "panda-lift": "arms.lift:PANDA_LIFT",
    "allegro-spin": "arms.spin:ALLEGRO_SPIN",
    "hand-bounce": "hands.bounce:HAND_BOUNCE",
    "hand-baoding": "hands.baoding:HAND_BAODING",
    "hand-reorient": "hands.reorient:HAND_REORIENT",
    "drone-hover": "drones.hover:DRONE_HOVER",
    "drone-track": "drones.track:DRONE_TRACK",
    "drone-race": "drones.race:DRONE_RACE",
    "drone-payload": "drones.payload:DRONE_PAYLOAD",
    "drone-navigate": "drones.navigate:DRONE_NAVIGATE",
    "drone-formation": "drones.formation:DRONE_FORMATION",
    "spacecraft-pose": "spacecraft.manoeuvres:SPACECRAFT_POSE",
    "spacecraft-dock": "spacecraft.manoeuvres:SPACECRAFT_DOCK",
    "wheeled-navigation": "wheeled.navigation:WHEELED_NAVIGATION",
    "wheeled-foraging": "wheeled.foraging:WHEELED_FORAGING",
    "wheeled-predator-prey": "wheeled.predator_prey:WHEELED_PREDATOR_PREY",
    "ant": "classic.locomotion:ANT",
    "half-cheetah": "classic.locomotion:HALF_CHEETAH",
    "hopper": "classic.locomotion:HOPPER",
    "walker2d": "classic.locomotion:WALKER2D",
    "humanoid": "classic.locomotion:HUMANOID",
    "cartpole": "classic.cartpole:CARTPOLE",
    "cartpole-no-velocity": "classic.cartpole:CARTPOLE_NO_VELOCITY",
    "cartpole-pixels": "classic.cartpole:CARTPOLE_PIXELS",
}
