"""The development server of Werkzeug and Flask."""
