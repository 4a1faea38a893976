"""Tasks for any dexterous hand: bouncing a ball, turning two Baoding balls, and reorienting a cube."""
