package wellknown

// RemovingTaint keeps pods off an empty Node that is about to be removed.
const RemovingTaint = Prefix + "removing"
