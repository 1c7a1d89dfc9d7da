"""The last stage: writes the planned files, and moves them into place."""
