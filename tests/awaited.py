import inspect


class Awaited:
    """An async client that tests call like a sync one. Each call, even a blocking one, is made inside the loop."""

    def __init__(self, client, runner):
        self.client, self.runner = client, runner

    def __getattr__(self, name):
        if not callable(attribute := getattr(self.client, name)):
            return attribute

        async def call(*args, **kwargs):
            result = attribute(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return lambda *args, **kwargs: self.runner.run(call(*args, **kwargs))
