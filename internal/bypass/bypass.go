// Package bypass has the two ways past admission that work while the manager is down: a bypass opens
// one namespace for a time, and Withdraw takes imagevault out of the whole cluster's way.
package bypass

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/webhookconfig"
)

// Annotation holds the bypasses, on the validating webhook configuration. No tenant can write it there,
// and since the chart does not set it, no GitOps tool resets it.
const Annotation = "imagevault.dev/bypasses"

// Bypass suspends Wait and Enforce in a namespace.
type Bypass struct {
	Reason  string    `json:"reason"`
	Expires time.Time `json:"expires"`
}

// Set maps namespaces to their bypasses.
type Set map[string]Bypass

// All returns a configuration's bypasses, expired or not. An annotation that cannot be read has none.
func All(configuration *admissionv1.ValidatingWebhookConfiguration) Set {
	var all Set
	if json.Unmarshal([]byte(configuration.Annotations[Annotation]), &all) != nil || all == nil {
		return Set{}
	}
	return all
}

// Unexpired returns those of a configuration's bypasses that have not expired.
func Unexpired(configuration *admissionv1.ValidatingWebhookConfiguration, now time.Time) Set {
	open := All(configuration)
	maps.DeleteFunc(open, func(_ string, bypass Bypass) bool { return !now.Before(bypass.Expires) })
	return open
}

// Namespaces returns the set's namespaces in order.
func (s Set) Namespaces() []string { return slices.Sorted(maps.Keys(s)) }

// Annotate replaces the configuration's bypasses with the set.
func (s Set) Annotate(configuration *admissionv1.ValidatingWebhookConfiguration) {
	if len(s) == 0 {
		delete(configuration.Annotations, Annotation)
		return
	}
	text, _ := json.Marshal(s) // plain data always encodes
	metav1.SetMetaDataAnnotation(&configuration.ObjectMeta, Annotation, string(text))
}

// Open starts the bypass, replacing any that the namespace has, and returns how many scheduling gates
// it lifted. It needs no manager, but only the manager ends the bypass when it expires.
func (b Bypass) Open(ctx context.Context, c client.Client, namespace string) (lifted int, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		validating, mutating, err := webhookconfig.Get(ctx, c)
		if err != nil {
			return fmt.Errorf("is imagevault installed? %w", err)
		}
		open := Unexpired(validating, time.Now())
		open[namespace] = b
		open.Annotate(validating)
		for _, entry := range validating.Webhooks {
			if *entry.FailurePolicy == admissionv1.Fail {
				webhookconfig.Exclude(entry.NamespaceSelector, namespace)
			}
		}
		for _, entry := range mutating.Webhooks {
			webhookconfig.Exclude(entry.NamespaceSelector, namespace)
		}
		if err := c.Update(ctx, validating); err != nil {
			return err
		}
		return c.Update(ctx, mutating)
	})
	if err != nil {
		return 0, err
	}
	return liftAllGates(ctx, c, namespace)
}
