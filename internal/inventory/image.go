package inventory

import (
	"runtime"
	"strings"
	"sync"
	"weak"

	"k8s.io/utils/lru"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/ticket"
	"github.com/imagevault/imagevault/internal/workload"
)

// Image is a parsed image string. For a reference that rescue wrote, Ref and Name are those of the
// original image, so that policies go on applying to that.
type Image struct {
	// Written is the string as the pod has it, or the start of one that is far too long to be valid.
	Written string
	Ref     imageref.Ref
	// Name is the normalised reference. It is empty if Err is set.
	Name string
	// Err says why the kubelet would refuse the string.
	Err error
	// Ticket is the signed path of a reference that rescue wrote.
	Ticket string
	// CopyOf is set instead of Ticket if the host may be an earlier rescue address. It is the reference, by
	// digest, that this one claims to be a copy of. The claim counts only once that digest is exported.
	CopyOf string
	// canary is true for the empty image that `serve` makes up for the canary pod.
	canary bool
}

// Names returns each name under which a ClusterImage may cover the image.
func (i *Image) Names() []string {
	names := append(make([]string, 0, 3), i.Name)
	if i.Ref.Digest != "" {
		names = append(names, i.Ref.At(i.Ref.Digest).String())
	}
	if i.CopyOf != "" {
		names = append(names, i.CopyOf)
	}
	return names
}

// Parser parses image strings and summarises pods. It caches its results, because parsing is the
// slowest step of admission and pods share images.
type Parser struct {
	recent *lru.Cache
	// inUse maps image strings to weak pointers, so that pods share an Image however many there are.
	inUse                       *sync.Map
	rescueAddress, ownNamespace string
}

// NewParser returns a parser that recognises the installation's rescued references.
func NewParser(installation Installation) Parser {
	return Parser{recent: lru.New(8192), inUse: &sync.Map{}, rescueAddress: installation.RescueAddress, ownNamespace: installation.OwnNamespace}
}

// Parse never returns nil: an invalid string gives an Image whose Err is set.
func (p Parser) Parse(written string) *Image {
	if known, ok := p.recent.Get(written); ok {
		return known.(*Image)
	}
	if entry, ok := p.inUse.Load(written); ok {
		if image := entry.(weak.Pointer[Image]).Value(); image != nil {
			return image
		}
	}
	ref, err := imageref.Parse(written)
	if err != nil {
		return &Image{Written: workload.Clip(written), Err: err}
	}
	image := &Image{Written: written, Ref: ref}
	image.resolveRescue(p.rescueAddress)
	image.Name = image.Ref.String()
	p.recent.Add(written, image)
	entry := weak.Make(image)
	p.inUse.Store(written, entry)
	inUse := p.inUse // the cleanup must not refer to the recent images, which include this one
	runtime.AddCleanup(image, func(written string) { inUse.CompareAndDelete(written, entry) }, written)
	return image
}

// resolveRescue maps a rescued reference back to its original. It need not check the signature: for a
// forged one `serve` gives the node nothing, and for a valid one only the digest that the reference names.
// The same is not known of any other host, so there the repository is only a claim.
func (i *Image) resolveRescue(address string) {
	t, ok := ticket.Read(i.Ref.Path)
	if !ok {
		return
	}
	i.canary = t.Repository == ticket.Canary && i.Ref.Digest == ""
	switch original, known := layout.ParseRepository(t.Repository); {
	case !known || t.Digest != i.Ref.Digest:
	case address != "" && i.Ref.Host == address:
		original.Tag = i.Ref.Tag
		original.Digest = i.Ref.Digest
		i.Ticket = i.Ref.Path
		i.Ref = original
	case address == "" || strings.HasPrefix(i.Ref.Host, "127.0.0.1:"): // rescue is off now, or has left its default address
		i.CopyOf = original.At(t.Digest).String()
	}
}
