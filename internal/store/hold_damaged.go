package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/imagevault/imagevault/internal/imageref"
)

// damagedHold is the error for a hold that cannot be read.
type damagedHold struct {
	key, location string
	// image is what the key and the store's links say about the hold. It is zero until it is named.
	image Hold
}

func (d *damagedHold) Error() string {
	if d.image.Digest == "" {
		return fmt.Sprintf("%s/%s is not a valid hold: export its image by the digest in that key, and only then delete it", d.location, d.key)
	}
	image := d.image.Reference.String()
	if d.image.Reference.Digest == "" {
		image += " " + d.image.Digest.String()
	}
	if d.image.Holder != "" {
		image += fmt.Sprintf(", held by %q", d.image.Holder)
	}
	return fmt.Sprintf("%s: %s/%s is not a valid hold: run imagevault recover to write it again", image, d.location, d.key)
}

// damagedHolds picks them from the error of a listing.
func damagedHolds(err error) (holds []*damagedHold) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			if hold, ok := errors.AsType[*damagedHold](err); ok {
				holds = append(holds, hold)
			}
		}
	}
	return holds
}

// nameDamagedHolds undoes the hashes in the keys of the damaged holds in an error, by hashing the
// names of the repositories and tags below a prefix.
func nameDamagedHolds(ctx context.Context, backend Backend, prefix string, damage error) error {
	holds := damagedHolds(damage)
	if len(holds) == 0 {
		return damage
	}
	repositories, err := scanLinks(ctx, backend, prefix)
	if err != nil {
		return err
	}
	var named []error
	for _, hold := range holds {
		id, holder, _ := parseHoldKey(hold.key)
		if repository := repositories[id.repositoryHash]; repository != nil && repository.named() {
			hold.image = Hold{Reference: repository.referenceOf(id), Digest: id.digest, Holder: holder}
		}
		named = append(named, failure(Damaged, "%w", hold))
	}
	return errors.Join(named...)
}

// referenceOf falls back to the digest alone, since the tag in TAG@DIGEST need not have a link.
func (r *repositoryLinks) referenceOf(id imageID) imageref.Ref {
	for _, link := range r.tags {
		tagged := withTag(r.ref, link.tag)
		pinned := tagged
		pinned.Digest = id.digest
		for _, ref := range []imageref.Ref{tagged, pinned} {
			if shortHash(ref.String()) == id.referenceHash {
				return ref
			}
		}
	}
	return r.ref.At(id.digest)
}
