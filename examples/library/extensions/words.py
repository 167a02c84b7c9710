def setup(extension):
    @extension.command
    def words(text):
        """Count words, without the model."""
        return f"{len(text.split())} words"
