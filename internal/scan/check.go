package scan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
)

type checker struct {
	registries  *source.Client
	credentials *credentialFinder
	sizes       sizes
}

type result struct {
	Image
	// unmeasured is true if something that a backup would take is not in the sizes.
	unmeasured, metered bool
}

// answer is what a registry says about a tag or a digest. It has a digest if the registry has the image, lacks if it
// does not, and otherwise the reason why that is unknown.
type answer struct {
	digest          string
	lacks           bool
	reason, message string
	// bytes is 0 if the image was not measured.
	bytes   int64
	metered bool
}

func (c *checker) check(ctx context.Context, name string, u *use) result {
	r := result{Image: Image{Reference: name, Registry: u.ref.Host, State: Available, Nodes: sets.List(u.nodes), UsedBy: u.usedBy()}}
	if u.invalid != nil {
		r.set(Invalid, "InvalidReference", u.invalid.Error())
		return r
	}
	var stranded sets.Set[string]
	// A registry may never have heard of a side-loaded image, or may have another under its name.
	if len(u.sideLoaded) == 0 || len(u.pulled) > 0 {
		stranded = c.checkRegistry(ctx, u, &r)
	}
	if len(u.sideLoaded) > 0 && len(stranded) == 0 {
		r.set(OnlyOnNodes, ReasonSideLoaded, "it was loaded onto its nodes, and not pulled")
	}
	if r.State == OnlyOnNodes {
		r.Nodes = sets.List(u.sideLoaded.Union(stranded))
	}
	r.unmeasured = r.unmeasured || r.State == OnlyOnNodes || r.State == Unchecked
	return r
}

func (r *result) set(state State, reason, message string) {
	r.State = state
	r.Reason = reason
	r.Message = message
}

// checkRegistry asks for the reference and for each other digest that runs under it. It returns the nodes that run
// something which the registry lacks.
func (c *checker) checkRegistry(ctx context.Context, u *use, r *result) (stranded sets.Set[string]) {
	ask := func(ref imageref.Ref) answer {
		a := c.ask(ctx, ref, u)
		if a.reason != "" {
			r.set(Unchecked, a.reason, a.message)
		}
		r.unmeasured = r.unmeasured || a.digest != "" && a.bytes == 0
		r.metered = r.metered || a.metered
		return a
	}
	named := ask(u.ref)
	r.Digest = named.digest
	r.Bytes = named.bytes
	if r.State == Unchecked {
		return nil
	}
	stranded = sets.New[string]()
	if named.lacks && len(u.pulled) == 0 {
		stranded = u.nodes
	}
	for _, d := range slices.Sorted(maps.Keys(u.pulled)) {
		if d.String() != named.digest && ask(u.ref.At(d)).lacks {
			stranded = stranded.Union(u.pulled[d])
		}
	}
	switch {
	case len(stranded) > 0 && named.lacks:
		r.set(OnlyOnNodes, string(distribution.NotFound), "its registry no longer has it")
	case len(stranded) > 0:
		r.set(OnlyOnNodes, ReasonDigestDeleted, "its tag has moved, and its registry no longer has the digest that runs")
	case !named.lacks || r.State == Unchecked:
	case len(u.pulled) > 0:
		r.set(TagDeleted, string(distribution.NotFound), "its registry has the digest that runs, but no longer the tag")
	default:
		r.set(Lost, string(distribution.NotFound), "its registry does not have it, and no node runs it")
	}
	return stranded
}

// ask tries without credentials first, so that a public image needs no Secret to be read and no credential helper to
// be run.
func (c *checker) ask(ctx context.Context, ref imageref.Ref, u *use) answer {
	found, err := c.registries.Find(ctx, ref, nil)
	var credentials []distribution.Credential
	var unreadable string
	if err == nil && found.Metered() || err != nil && fault.ReasonOf(err) != distribution.Unreachable {
		if credentials, unreadable = c.credentials.lookUp(ctx, u); len(credentials) > 0 {
			found, err = c.registries.Find(ctx, ref, credentials)
		}
	}
	switch reason := fault.ReasonOf(err); {
	case err == nil:
		return c.measure(ctx, ref, found)
	case len(credentials) == 0 && unreadable != "" && (reason == distribution.NotFound || reason == distribution.Unauthorized):
		// Some registries answer "not found" to anonymous requests.
		return answer{reason: ReasonNoLogin, message: fmt.Sprintf("%s does not show it without credentials, and %s cannot be read", ref.Host, unreadable)}
	case reason == distribution.NotFound:
		return answer{lacks: true}
	case reason == distribution.Unauthorized && len(credentials) == 0:
		return answer{reason: ReasonNoLogin, message: ref.Host + " requires credentials, and neither a pull secret nor your Docker config has any"}
	default:
		return answer{reason: string(reason), message: err.Error()}
	}
}

// measure adds an image to the sizes. It skips one whose registry has a pull quota, which is left to the nodes and to
// the backup that follows a scan.
func (c *checker) measure(ctx context.Context, ref imageref.Ref, found source.Found) answer {
	if found.Metered() {
		return answer{digest: found.Digest.String(), metered: true}
	}
	size, err := c.sizes.add(ctx, ref, found)
	if fault.ReasonOf(err) == distribution.NotFound {
		return answer{lacks: true}
	}
	return answer{digest: found.Digest.String(), bytes: size}
}
