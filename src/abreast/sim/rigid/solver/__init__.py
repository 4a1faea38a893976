"""The constraint solvers: Newton's method, the noslip pass, and contact forces in closed form.

The notation is that of the `constraints` package.
"""
