package imagestate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

const (
	// secretsPerNamespace is how much each namespace that uses an image adds to the limit on its Secrets.
	secretsPerNamespace = 4
	// maxSecrets bounds the size of the status, and the Secrets that an export has to read.
	maxSecrets = 256
	// maxExportSecrets has room for two snapshots, each with its own Secrets and its workloads'.
	maxExportSecrets = 2 * (maxSecrets + v1alpha1.MaxImagePullSecrets)
)

// namespaceSecrets is the pull secrets of one namespace's uses of an image.
type namespaceSecrets struct {
	namespace string
	secrets   []string
	// active is true if a node has started the image for this namespace, or one of its pods waits for the export.
	active bool
	newest time.Time
}

// PullSecrets chooses the Secrets to try for an image. It takes them round-robin from the namespaces, so that none
// can crowd out another's.
func PullSecrets(uses []Use) (secrets []v1alpha1.SecretReference) {
	groups := groupByNamespace(uses)
	limit := min(max(secretsPerNamespace*len(groups), v1alpha1.MaxImagePullSecrets), maxSecrets)
	for round := range v1alpha1.MaxImagePullSecrets {
		for _, group := range groups {
			if round < len(group.secrets) && len(secrets) < limit {
				secrets = append(secrets, v1alpha1.SecretReference{Namespace: group.namespace, Name: group.secrets[round]})
			}
		}
	}
	return secrets
}

// groupByNamespace returns the Secrets of each namespace that has any, sorted by namespace. If there are too many
// namespaces, it keeps those that run the image or wait for it, and then those with the newest pods.
func groupByNamespace(uses []Use) []namespaceSecrets {
	byNamespace := map[string]namespaceSecrets{}
	for _, use := range uses {
		if len(use.PullSecrets) == 0 {
			continue
		}
		group := byNamespace[use.Namespace]
		group.namespace = use.Namespace
		group.secrets = append(group.secrets, use.PullSecrets...)
		group.active = group.active || use.Started || use.Awaited
		if use.Since.After(group.newest) {
			group.newest = use.Since
		}
		byNamespace[use.Namespace] = group
	}
	byName := func(a, b namespaceSecrets) int { return cmp.Compare(a.namespace, b.namespace) }
	groups := slices.SortedFunc(maps.Values(byNamespace), func(a, b namespaceSecrets) int {
		switch {
		case a.active == b.active:
			return cmp.Or(b.newest.Compare(a.newest), byName(a, b))
		case a.active:
			return -1
		}
		return 1
	})
	groups = groups[:min(len(groups), maxSecrets)]
	for i := range groups {
		groups[i].secrets = slices.Compact(slices.Sorted(slices.Values(groups[i].secrets)))
	}
	slices.SortFunc(groups, byName)
	return groups
}

// secretsAsUses wraps recorded Secrets, so that PullSecrets can choose among them and those of current pods.
func secretsAsUses(secrets []v1alpha1.SecretReference) (uses []Use) {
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
