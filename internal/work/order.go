// Package work is the contract between the manager and its Jobs. A Job reads an Order from a
// Secret and answers with a Report in its termination message. Each kind of Job adds fields of its own to both.
// While it runs, it may log Events.
package work

import (
	"encoding/json"
	"fmt"

	"github.com/imagevault/imagevault/internal/backend"
)

// Version changes when an older manager or Job would misread the other's message.
const Version = 1

// Where a Job finds its order and a volume store.
const (
	OrderDir  = "/etc/imagevault"
	OrderFile = "order.json"
	VolumeDir = "/store"
	// FromDir has the volume of a second store, in a Job that copies from one.
	FromDir = "/from"
	// ContentDir has containerd's content directory, in a Job that reads from its node.
	ContentDir = "/content"
)

// MaxOrderBytes keeps an order well inside the 1 MiB that a Secret holds.
const MaxOrderBytes = 900 << 10

// Order is all that a Job knows. It holds credentials, so it is never logged.
type Order struct {
	Version int `json:"version"`
	// Kind names the kind of Job.
	Kind  string           `json:"task"`
	Store backend.Location `json:"store"`
	// StoreID is the identity that the last probe found. Every other kind of Job refuses a store that
	// has another or none, with the fault StoreChanged.
	StoreID string `json:"storeID,omitempty"`
	// From is a second store, which the Job only reads, and FromID its identity.
	From   backend.Location `json:"from,omitzero"`
	FromID string           `json:"fromID,omitempty"`
	// Holder names the cluster in the holds that the Job writes.
	Holder string `json:"holder"`
	// TrustedCA is PEM that adds to the system's roots, for registries and the store alike.
	TrustedCA string `json:"trustedCA,omitempty"`
	// Details is the struct that this kind of Job defines, or nil. Its fields are encoded beside those above.
	Details any `json:"-"`
}

// Encode stamps the order with the version and refuses one that a Secret could not hold.
func (o Order) Encode() ([]byte, error) {
	o.Version = Version
	data, err := encodeTogether(o, o.Details)
	if err == nil && len(data) > MaxOrderBytes {
		return nil, fmt.Errorf("the order has %d bytes, over the limit of %d", len(data), MaxOrderBytes)
	}
	return data, err
}

// DecodeOrder reads what Encode wrote, but for the details.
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

// encodeTogether encodes the fields of several structs as one JSON object.
func encodeTogether(parts ...any) ([]byte, error) {
	fields := map[string]json.RawMessage{}
	for _, part := range parts {
		if part == nil {
			continue
		}
		data, err := json.Marshal(part)
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(data, &fields); err != nil {
			return nil, err
		}
	}
	return json.Marshal(fields)
}
