"""The kinematic tree, selections of its joints, closed linkages, and forward kinematics."""
