"""What each placement of cache points costs, simulated. See docs/explanation/planner.md."""
