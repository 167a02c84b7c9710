"""Running turns again with the results that their calls had: recordings and replays."""
