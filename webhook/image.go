package webhook

import (
	"strings"

	"k8s.io/utils/lru"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/ticket"
)

// image is an image string with its meaning. A rescued one means the image that it is a copy of.
type image struct {
	written string
	ref     imageref.Ref
	// name is the normalised reference.
	name string
	// err says why the kubelet would refuse the string.
	err error
	// ticket is the signed name in a rescued reference.
	ticket string
	// copyOf is set in place of that if the host may be an earlier rescue address. It is the digest that
	// the reference claims to be a copy of, and counts only once that is exported.
	copyOf string
	// canary says that this is the empty image that `serve` makes up.
	canary bool
}

// parser remembers image strings: parsing is the dearest step of a decision, and pods share images.
type parser struct {
	known                       *lru.Cache
	rescueAddress, ownNamespace string
}

func newParser(o Options) parser { return parser{lru.New(8192), o.RescueAddress, o.Namespace} }

func (p parser) parse(written string) *image {
	if known, ok := p.known.Get(written); ok {
		return known.(*image)
	}
	ref, err := imageref.Parse(written)
	if err != nil {
		return &image{written: written, err: err}
	}
	parsed := &image{written: written, ref: ref}
	parsed.seeThroughRescue(p.rescueAddress)
	parsed.name = parsed.ref.String()
	p.known.Add(written, parsed)
	return parsed
}

// seeThroughRescue need not check the signature. With a false one `serve` gives the node nothing, and with
// a true one the digest that the reference names. Any other host may give anything that has that digest.
func (i *image) seeThroughRescue(address string) {
	t, ok := ticket.Read(i.ref.Path)
	if !ok {
		return
	}
	i.canary = t.Repository == ticket.Canary && i.ref.Digest == ""
	switch original, known := layout.ParseRepository(t.Repository); {
	case !known || t.Digest != i.ref.Digest:
	case address != "" && i.ref.Host == address:
		original.Tag, original.Digest = i.ref.Tag, i.ref.Digest
		i.ticket, i.ref = i.ref.Path, original
	case address == "" || strings.HasPrefix(i.ref.Host, "127.0.0.1:"): // rescue is off now, or has left its default address
		i.copyOf = original.At(t.Digest).String()
	}
}
