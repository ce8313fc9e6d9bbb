"""The middleware, which joins the pad and the window."""
