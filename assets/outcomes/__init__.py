"""The steps that say how the served model is doing: live quality, the experiment and the report."""
