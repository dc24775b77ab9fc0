"""What `conviction` and `program` share. All of it uses only what any user's strategy can."""
