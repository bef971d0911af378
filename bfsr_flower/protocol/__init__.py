"""Everything that crosses a site's wall: typed questions and answers, and their packing."""
