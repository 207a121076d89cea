package request

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/verdict"
	"github.com/imagevault/imagevault/internal/work"
)

// retryAfter is how old a request must be before it has a failed image tried again. It outlasts the exporter's cache of
// Secrets, which may be from before the request, and it limits the Jobs that a series of requests can cause.
const retryAfter = 6 * time.Second

const reasonUnauthorized = "Unauthorized"

// lastingFailures do not pass by themselves.
var lastingFailures = []string{work.NotFound, work.NodeLocal, work.NotOnNode, work.LayersDiscarded, reasonUnauthorized, imagestate.ReasonOnlyCopyDamaged}

// exportKey is the normalised name of an image, and one of its stores.
type exportKey struct{ image, store string }

// export is what is remembered about one image in one store.
type export struct {
	access
	// isNew is true if the image had no ClusterImage before this request, and wasExported if it had an exported one.
	isNew, wasExported bool
	// retried is true once this request has had the image tried again. It had then failed earlierAttempts times.
	retried         bool
	earlierAttempts int32
	// clusterImage is the name of the one that covers the image, once that is exported.
	clusterImage string
}

// advanceExport returns Failed only for a lasting failure of an attempt that was made for this request.
func (p *progress) advanceExport(ctx context.Context, key exportKey, image *inventory.Image) (state v1alpha1.ImageState, err error) {
	namespace, hasTime := p.request.Namespace, p.cluster.Clock.Now().Before(p.turnEnds)
	state = v1alpha1.ImageState{Image: image.Name, State: v1alpha1.StatePending, Message: "Waiting for the manager."}
	e := p.exports[key]
	if e == nil && !hasTime {
		return state, nil
	}
	if e == nil {
		before := p.cluster.ClusterImageFor(key.store, image)
		e = &export{isNew: before == nil, wasExported: p.cluster.Exported(before)}
		if e.access, err = p.access.read(ctx, p.usesOf(image)); err != nil {
			return state, err
		}
		p.exports[key] = e
	}
	if hasTime {
		// Being awaited makes the ClusterImage keep these pull secrets, although no pod has them.
		if err := p.recorder.Record(ctx, image, key.store, imagestate.Request{Namespace: namespace, PullSecrets: e.secrets, Awaited: true}); err != nil {
			return state, err
		}
	}
	if clusterImage := p.cluster.ClusterImageFor(key.store, image); p.cluster.Exported(clusterImage) {
		if !imagestate.Expired(clusterImage) { // or else retention may take it before the record of this use arrives
			e.clusterImage = clusterImage.Name
			state.State = v1alpha1.StateExported
			state.Message = e.describeCopy(image, clusterImage, namespace)
		}
		return state, nil
	}
	finding := verdict.Examine(p.cluster, key.store, namespace, image)
	if state = finding.ImageState(); state.State == v1alpha1.StateFailed {
		state, err = p.judgeFailure(ctx, e, finding.ClusterImage, state)
		state.Message = strings.TrimSpace(state.Message + " " + e.missing)
	}
	return state, err
}

// usesOf returns every entry for an image, so that its first attempt has the pull secrets of them all.
func (p *progress) usesOf(image *inventory.Image) []v1alpha1.RequestedImage {
	return slices.DeleteFunc(slices.Clone(p.request.Spec.Images), func(use v1alpha1.RequestedImage) bool {
		return p.cluster.Parse(use.Image).Name != image.Name
	})
}

func (p *progress) judgeFailure(ctx context.Context, e *export, failed *v1alpha1.ClusterImage, state v1alpha1.ImageState) (_ v1alpha1.ImageState, err error) {
	if isLasting(failed) && e.isCurrent(failed) {
		return state, nil
	}
	state.State = v1alpha1.StatePending
	state.Message = "It will be tried again. The last attempt failed: " + state.Message
	if now := p.cluster.Clock.Now(); isLasting(failed) && !e.retried && now.Sub(p.began) > retryAfter && now.Before(p.turnEnds) {
		var after *v1alpha1.ClusterImage
		_, after, err = p.api.Update(ctx, failed, func(image *v1alpha1.ClusterImage) error {
			if image.Status.Phase == v1alpha1.PhaseFailed && image.Status.Job == "" {
				imagestate.RetryNow(image, now)
			}
			return nil
		})
		// A Job that has the image already may have started before it was pushed.
		e.retried = err == nil && after.Status.Job == ""
		e.earlierAttempts = after.Status.Attempts
	}
	return state, err
}

func isLasting(failed *v1alpha1.ClusterImage) bool {
	status := &failed.Status
	reason := kube.Ready(status.Conditions).Reason
	nodeMayHaveIt := status.Lost != nil && status.Lost.ContentPath != "" && len(status.Lost.Nodes) > 0 && reason == status.Lost.Reason
	return !nodeMayHaveIt && (status.NextAttemptAt == nil || slices.Contains(lastingFailures, reason))
}

// isCurrent reports whether the image's last attempt came after the request, and had its Secrets as they are now.
func (e *export) isCurrent(failed *v1alpha1.ClusterImage) bool {
	if e.retried {
		return failed.Status.Attempts > e.earlierAttempts
	}
	return e.isNew && (!e.hasSecret || kube.Ready(failed.Status.Conditions).Reason != reasonUnauthorized)
}

// describeCopy warns of a tag that may have moved. A request never moves a stored tag, since other namespaces' pods may be
// pinned by it. Nor does it tell the digest of a private image that another namespace brought.
func (e *export) describeCopy(image *inventory.Image, exported *v1alpha1.ClusterImage, namespace string) string {
	if image.Ref.Digest != "" {
		return ""
	}
	as := ""
	if exported.Status.Public || exported.Labels[v1alpha1.LabelFirstSeenIn] == namespace {
		as = " as " + exported.Status.Digest
	}
	if e.wasExported {
		return fmt.Sprintf("The tag was stored earlier%s. If it has moved since, name its new digest to back that up.", as)
	}
	return fmt.Sprintf("Stored%s.", as)
}
