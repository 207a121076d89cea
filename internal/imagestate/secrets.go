package imagestate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

const (
	// secretsPerNamespace is how many of each namespace's Secrets there is room for, however many use the image.
	secretsPerNamespace = 4
	// maxSecrets bounds the size of the status, and the Secrets that an export has to read.
	maxSecrets = 256
	// maxExportSecrets has room for two snapshots, each with its own Secrets and its workloads'.
	maxExportSecrets = 2 * (maxSecrets + v1alpha1.MaxImagePullSecrets)
)

// tenant is the uses of an image in one namespace.
type tenant struct {
	namespace string
	secrets   []string
	// proved is true if a node has started the image for it, or a pod of it is held back.
	proved bool
	newest time.Time
}

// PullSecrets chooses the Secrets to try for an image. The namespaces take turns, so that none can
// crowd out another's.
func PullSecrets(uses []Use) (secrets []v1alpha1.SecretReference) {
	tenants := tenantsOf(uses)
	room := min(max(secretsPerNamespace*len(tenants), v1alpha1.MaxImagePullSecrets), maxSecrets)
	for turn := range v1alpha1.MaxImagePullSecrets {
		for _, each := range tenants {
			if turn < len(each.secrets) && len(secrets) < room {
				secrets = append(secrets, v1alpha1.SecretReference{Namespace: each.namespace, Name: each.secrets[turn]})
			}
		}
	}
	return secrets
}

// tenantsOf lists the namespaces that have Secrets, by name. If there are too many, it keeps those
// that run the image or wait for it, and then those with the newest pods.
func tenantsOf(uses []Use) []tenant {
	byNamespace := map[string]tenant{}
	for _, use := range uses {
		if len(use.PullSecrets) == 0 {
			continue
		}
		each := byNamespace[use.Namespace]
		each.namespace = use.Namespace
		each.secrets = append(each.secrets, use.PullSecrets...)
		each.proved = each.proved || use.Started || use.Awaited
		if use.Since.After(each.newest) {
			each.newest = use.Since
		}
		byNamespace[use.Namespace] = each
	}
	byName := func(a, b tenant) int { return cmp.Compare(a.namespace, b.namespace) }
	tenants := slices.SortedFunc(maps.Values(byNamespace), func(a, b tenant) int {
		switch {
		case a.proved == b.proved:
			return cmp.Or(b.newest.Compare(a.newest), byName(a, b))
		case a.proved:
			return -1
		}
		return 1
	})
	tenants = tenants[:min(len(tenants), maxSecrets)]
	for i := range tenants {
		tenants[i].secrets = slices.Compact(slices.Sorted(slices.Values(tenants[i].secrets)))
	}
	slices.SortFunc(tenants, byName)
	return tenants
}

// usesOf lets recorded Secrets compete with those of current pods.
func usesOf(secrets []v1alpha1.SecretReference) (uses []Use) {
	for _, secret := range secrets {
		uses = append(uses, Use{Request: Request{Namespace: secret.Namespace, PullSecrets: []string{secret.Name}}})
	}
	return uses
}

// addExportSecrets puts new Secrets first, and drops the oldest if there is no room.
func addExportSecrets(recorded, added []v1alpha1.SecretReference) []v1alpha1.SecretReference {
	for _, secret := range slices.Backward(added) {
		if !slices.Contains(recorded, secret) {
			recorded = slices.Insert(recorded[:min(len(recorded), maxExportSecrets-1)], 0, secret)
		}
	}
	return recorded
}
