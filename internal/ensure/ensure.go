// Package ensure asks a cluster to export images, through ImageRequests, and waits until their pods will be admitted.
package ensure

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

const (
	pollInterval = 300 * time.Millisecond
	// reminderInterval keeps a pipeline's log from falling silent, which some CI services take for a hang.
	reminderInterval = 30 * time.Second
)

// ErrNotCovered means that no policy selects one of the namespaces, so that nothing is backed up there.
var ErrNotCovered = errors.New("no policy selects the namespace")

// Run creates the requests, prints the states of their images, and deletes the requests when it returns.
func Run(ctx context.Context, c client.Client, requests []*v1alpha1.ImageRequest, timeout time.Duration, progress, results *log.Logger) error {
	r := &run{client: c, requests: requests, progress: progress, results: results, shown: sets.New[string]()}
	defer r.deleteRequests(ctx)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := r.await(limited)
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("timed out after %s:\n  %s", timeout, strings.Join(r.outstanding(), "\n  "))
	}
	return err
}

// run creates ImageRequests, and follows them.
type run struct {
	client client.Client
	// requests have no name until they are created.
	requests          []*v1alpha1.ImageRequest
	progress, results *log.Logger
	// shown has the lines that have been printed.
	shown sets.Set[string]
	// trouble is why the last call to the API server failed, or nil.
	trouble error
}

func (r *run) await(ctx context.Context) error {
	poll, remind := time.NewTicker(pollInterval), time.NewTicker(reminderInterval)
	defer poll.Stop()
	defer remind.Stop()
	for {
		answered := true
		for _, request := range r.requests {
			if err := r.refresh(ctx, request); err != nil {
				return err
			}
			r.show(request)
			if kube.Ready(request.Status.Conditions).Reason == v1alpha1.ReasonExportFailed {
				return failuresOf(request)
			}
			answered = answered && request.Answered()
		}
		if answered {
			return r.conclude()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-remind.C:
			r.progress.Printf("still waiting:\n  %s", strings.Join(r.outstanding(), "\n  "))
		case <-poll.C:
		}
	}
}

// refresh reads a request, or creates it if it is new or has expired. Once it exists, the wait outlasts an API server that is down.
func (r *run) refresh(ctx context.Context, request *v1alpha1.ImageRequest) error {
	if request.Answered() {
		return nil
	}
	if request.Name != "" {
		var current v1alpha1.ImageRequest
		switch r.trouble = r.client.Get(ctx, client.ObjectKeyFromObject(request), &current); {
		case r.trouble == nil && current.UID == request.UID:
			request.Status = current.Status
			return nil
		case apierrors.IsForbidden(r.trouble), apierrors.IsUnauthorized(r.trouble), ctx.Err() != nil:
			err := r.trouble
			r.trouble = nil
			return err
		case client.IgnoreNotFound(r.trouble) != nil:
			return nil
		}
		r.trouble = nil
	}
	request.ObjectMeta = metav1.ObjectMeta{Namespace: request.Namespace, GenerateName: "ensure-"}
	switch err := r.client.Create(ctx, request); {
	case meta.IsNoMatchError(err):
		return errors.New("the cluster has no kind ImageRequest: ask an administrator to install imagevault, or to apply its new CRDs")
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: ensure needs a RoleBinding to the ClusterRole imagevault-ensure in namespace %s", err, request.Namespace)
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w: create the namespace first, since its labels decide which policies apply", err)
	case err != nil:
		return fmt.Errorf("ask for the images of namespace %q: %w", request.Namespace, err)
	}
	return nil
}

// show prints each state of an image once: a final one as a result, and the others as progress.
func (r *run) show(request *v1alpha1.ImageRequest) {
	for _, image := range request.Status.Images {
		line := describeState(request.Namespace, image)
		switch {
		case r.shown.Has(line) || image.State == v1alpha1.StateFailed:
		case image.State == v1alpha1.StatePending:
			r.progress.Print(line)
		default:
			r.results.Print(line)
		}
		r.shown.Insert(line)
	}
}

func describeState(namespace string, image v1alpha1.ImageState) string {
	return kube.PlainText(strings.TrimSuffix(fmt.Sprintf("%s: %s is %s: %s", namespace, image.Image, image.State, image.Message), ": "))
}

func imagesIn(request *v1alpha1.ImageRequest, state v1alpha1.BackupState) (lines []string) {
	for _, image := range request.Status.Images {
		if image.State != state {
			continue
		}
		if line := describeState(request.Namespace, image); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

func failuresOf(request *v1alpha1.ImageRequest) error {
	failed := imagesIn(request, v1alpha1.StateFailed)
	return fmt.Errorf("%s cannot be exported:\n  %s", english.Plural(len(failed), "image", ""), strings.Join(failed, "\n  "))
}

// outstanding says what the run is waiting for.
func (r *run) outstanding() (lines []string) {
	if r.trouble != nil {
		lines = append(lines, "the API server does not answer: "+r.trouble.Error())
	}
	for _, request := range r.requests {
		switch pending := imagesIn(request, v1alpha1.StatePending); {
		case request.Answered():
		case request.Name == "":
			lines = append(lines, request.Namespace+": the API server has not taken the request")
		case len(pending) > 0:
			lines = append(lines, pending...)
		default:
			lines = append(lines, kube.PlainText(request.Namespace+": "+kube.Ready(request.Status.Conditions).Message))
		}
	}
	return lines
}

func (r *run) conclude() (err error) {
	for _, request := range r.requests {
		if ready := kube.Ready(request.Status.Conditions); ready.Status != metav1.ConditionTrue {
			r.progress.Print(kube.PlainText(ready.Message))
			err = ErrNotCovered
		}
	}
	if err == nil {
		r.progress.Print("Pods with these images will be admitted.")
	}
	return err
}

// deleteRequests ignores failures, since the manager deletes what is left. Exports that have begun go on.
func (r *run) deleteRequests(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	for _, request := range r.requests {
		if request.Name != "" {
			_ = r.client.Delete(ctx, request)
		}
	}
}
