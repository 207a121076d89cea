package transfer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

// References names everything that the holds keep. Where a tag has moved, each digest that it had
// is named too.
func References(holds []store.Hold) []imageref.Ref {
	var refs []imageref.Ref
	seen, newest := map[imageref.Ref]bool{}, map[imageref.Ref]digest.Digest{}
	add := func(ref imageref.Ref) {
		if !seen[ref] {
			seen[ref], refs = true, append(refs, ref)
		}
	}
	for _, hold := range holds {
		add(hold.Reference)
		if first, ok := newest[hold.Reference]; !ok {
			newest[hold.Reference] = hold.Digest
		} else if first != hold.Digest {
			add(hold.Reference.At(first))
			add(hold.Reference.At(hold.Digest))
		}
	}
	return refs
}

// Disputes says, for each tag whose holders last exported different digests, who has which.
// A reference's holds must be newest first, as the store lists them.
func Disputes(holds []store.Hold) map[imageref.Ref]string {
	latest := map[imageref.Ref][]store.Hold{}
	for _, hold := range holds {
		if !slices.ContainsFunc(latest[hold.Reference], func(newer store.Hold) bool { return newer.Holder == hold.Holder }) {
			latest[hold.Reference] = append(latest[hold.Reference], hold)
		}
	}
	disputes := map[imageref.Ref]string{}
	for ref, views := range latest {
		if slices.ContainsFunc(views, func(hold store.Hold) bool { return hold.Digest != views[0].Digest }) {
			var claims []string
			for _, hold := range views {
				claims = append(claims, fmt.Sprintf("%q has %s", hold.Holder, hold.Digest))
			}
			disputes[ref] = strings.Join(claims, ", ")
		}
	}
	return disputes
}
