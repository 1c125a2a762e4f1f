"""Why a step leaks. Runs after the verdict, so that tracing never disturbs it."""
