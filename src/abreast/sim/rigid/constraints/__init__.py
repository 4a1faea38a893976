"""Equalities, friction loss, limits and contacts, as rows of the solver's problem."""
