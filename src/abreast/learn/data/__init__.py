"""What learners learn from: rollouts, replay buffers and demonstrations."""
