"""The uvicorn server."""
