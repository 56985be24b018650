def priority(item, room):
    """Rates a bin for an item. Both are numbers: the item's size, and the room that the bin has left.

    The item goes into the bin with the highest priority, among those in which it fits.
    """
    # EVOLVE-BLOCK-START
    return 0.0
    # EVOLVE-BLOCK-END
