"""The last sweeps' measured returns, and what they add to the present one. It runs on the host.

While the first stage works, `history` registers the stored sweeps and `reprojection` finds the rays
that their returns fall on. `revision` then applies them. Predictions are never stored, so no error
feeds itself.
"""
