"""Plans, and what runs them: executors and streams."""
