"""The papers' equations, as pure functions of arrays.

Every function takes logits, in which -inf rules a class out, works along the last axis, and
returns one value per example. Callers reduce.
"""
