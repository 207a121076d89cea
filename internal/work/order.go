// Package work is the contract between the manager and its Jobs. A Job reads an Order from a
// Secret and answers with a Report in its termination message.
package work

import (
	"encoding/json"
	"fmt"
)

// Version changes when an older manager or Job would misread the other's message.
const Version = 1

// Where a Job finds its order and a volume store.
const (
	OrderDir  = "/etc/imagevault"
	OrderFile = "order.json"
	VolumeDir = "/store"
)

// MaxOrderBytes keeps an order well inside the 1 MiB that a Secret holds.
const MaxOrderBytes = 900 << 10

// Order is all that a Job knows. It holds credentials, so it is never logged.
type Order struct {
	Version int   `json:"version"`
	Task    Task  `json:"task"`
	Store   Store `json:"store"`
	// StoreID is the identity that the last probe found. Every other task refuses a store that has
	// another or none, with the fault StoreChanged.
	StoreID string `json:"storeID,omitempty"`
	// Holder names the cluster in the holds that the Job writes.
	Holder string `json:"holder"`
	// TrustedCA is PEM that adds to the system's roots, for registries and the store alike.
	TrustedCA  string     `json:"trustedCA,omitempty"`
	Registries Registries `json:"registries,omitzero"`
	// Platforms are those to keep; all if empty.
	Platforms  []string  `json:"platforms,omitempty"`
	Images     []Image   `json:"images,omitempty"`
	Everything bool      `json:"everything,omitempty"`
	Snapshot   *Snapshot `json:"snapshot,omitempty"`
}

// Image is one image to work on.
type Image struct {
	Reference string `json:"reference"`
	// Digest, if set, is what the reference's tag is to mean, wherever it points by now.
	Digest string `json:"digest,omitempty"`
	// Running says that Digest is what a node reported for the tag. It may be that of one platform of the
	// image, or of another image with the same content.
	Running bool `json:"running,omitempty"`
	// OtherName is another reference that a running Digest may belong to. It names the Digest's repository.
	OtherName string `json:"otherName,omitempty"`
	// Foreign is a reference by digest, in another repository, that a node reported for the tag. The Job checks whether the tag covers it.
	Foreign string `json:"foreign,omitempty"`
	// Keep says whose hold on the tag, if there is one, comes before Digest and before the registry.
	Keep Keep `json:"keep,omitempty"`
	// KeepAfter limits Keep to a hold that was written after this time, in seconds since 1970.
	KeepAfter int64 `json:"keepAfter,omitempty"`
	// Namespaces refer to an image of a snapshot.
	Namespaces []string `json:"namespaces,omitempty"`
	// Logins match this image and are tried in turn.
	Logins []Login `json:"logins,omitempty"`
}

// Keep chooses among the holds on a tag.
type Keep string

const (
	// KeepOwn is this cluster's newest hold.
	KeepOwn Keep = "own"
	// KeepAny is the hold that the stored tag points to, whoever wrote it.
	KeepAny Keep = "any"
)

// Login is a registry credential.
type Login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Encode stamps the order with the version and refuses one that a Secret could not hold.
func (o Order) Encode() ([]byte, error) {
	o.Version = Version
	data, err := json.Marshal(o)
	if err == nil && len(data) > MaxOrderBytes {
		return nil, fmt.Errorf("the order has %d bytes, over the limit of %d", len(data), MaxOrderBytes)
	}
	return data, err
}

// DecodeOrder reads what Encode wrote.
func DecodeOrder(data []byte) (Order, error) {
	var order Order
	if err := json.Unmarshal(data, &order); err != nil {
		return Order{}, fmt.Errorf("read the order: %w", err)
	}
	return order, checkVersion(order.Version)
}

func checkVersion(version int) error {
	if version != Version {
		return fmt.Errorf("message version %d, want %d: the manager and its Jobs must run the same image", version, Version)
	}
	return nil
}
