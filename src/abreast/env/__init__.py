"""`Task`, its fused control step, and the vector environment. This package knows no particular task."""
