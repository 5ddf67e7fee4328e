"""The operations. Each one's shape rule, kernel calls, gradient and effect on rows stand together."""
