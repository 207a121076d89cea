package work

// Task is what a Job is asked to do.
type Task string

const (
	// Probe proves that the store can be written and read, creating it if it is empty.
	Probe Task = "probe"
	// Export copies the order's images into the store.
	Export Task = "export"
	// CheckPresence looks for every part of the order's images, each of which has a digest.
	CheckPresence Task = "check"
	// CheckContent also hashes them.
	CheckContent Task = "verify"
	// Release gives up the holder's holds on the order's images, or with Everything on all.
	Release Task = "release"
	// Prune frees what nothing holds.
	Prune Task = "prune"
	// CheckSource asks the registry of the order's images for the digest of each.
	CheckSource Task = "source"
	// WriteSnapshot holds the order's images, each of which has a digest, for a snapshot, and lists
	// them in one part of it. It is answered with a Verification, in which Sound means "in the snapshot".
	WriteSnapshot Task = "snapshot"
	// DropSnapshot removes a snapshot with its holds and archives.
	DropSnapshot Task = "drop"
)
