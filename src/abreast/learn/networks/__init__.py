"""Neural networks, policies, and the distributions of their actions."""
