import hypothesis

hypothesis.settings.register_profile("repeatable", deadline=None, derandomize=True, database=None, max_examples=300)
hypothesis.settings.load_profile("repeatable")
