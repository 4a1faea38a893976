"""The readers of ROS's robot files: URDF, SRDF and xacro."""
