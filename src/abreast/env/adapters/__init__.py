"""Adapters between abreast's environments, its learners, and the environments of other libraries."""
