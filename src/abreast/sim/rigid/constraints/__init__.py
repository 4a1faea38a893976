"""Equalities, friction loss, limits and contacts, as rows of the solver's problem.

The notation is that of the Computation chapter of MuJoCo's documentation. A row has a Jacobian J, a reference
acceleration aref, and a weight D, which is the inverse of its regulariser R. Its residual is x = J qacc − aref, its
cost is D s(x) for a convex function s, and its force is −D s′(x).
"""
