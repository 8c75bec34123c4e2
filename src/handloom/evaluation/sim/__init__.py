"""Two arms at a table, in MuJoCo: tasks, their experts, recordings and closed-loop trials."""
