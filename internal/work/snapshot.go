package work

// Snapshot is what WriteSnapshot and DropSnapshot need beside the images. They report a StoreID only
// if they succeed.
type Snapshot struct {
	Name   string `json:"name"`
	Holder string `json:"holder"`
	// Time is when the cluster was read, in seconds since 1970.
	Time int64 `json:"time"`
	// Part counts from 0. The Job with the last one finishes the snapshot.
	Part  int `json:"part"`
	Parts int `json:"parts"`
	// Desired counts the images that were asked for, those that failed included.
	Desired int `json:"desired"`
	// Archives is the directory for the tars, if any are wanted.
	Archives string `json:"archives,omitempty"`
}
