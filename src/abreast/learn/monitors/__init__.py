"""What watches a training: the best policy so far, evaluations, videos, and Weights & Biases."""
