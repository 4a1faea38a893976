"""The cart-pole, and Gymnasium's locomotion tasks."""
