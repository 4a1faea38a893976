"""Contact manifolds: the points, normals and depths at which pairs of shapes touch."""
