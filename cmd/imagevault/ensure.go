package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

const (
	ensurePollInterval = 300 * time.Millisecond
	// reminderInterval keeps a pipeline's log from falling silent, which some CI services take for a hang.
	reminderInterval = 30 * time.Second
)

type ensureFlags struct {
	cluster            kubeconfigFlags
	files, pullSecrets []string
	timeout            time.Duration
}

func newEnsureCommand() *cobra.Command {
	var flags ensureFlags
	cmd := &cobra.Command{
		Use:   "ensure [-n NAMESPACE] [-f FILE] [REF...]",
		Short: "Have a cluster back up images, and wait until their pods will be admitted",
		Long: `Have the cluster export the images to the stores that the namespace's ImagePolicies name, with the pull secrets
of the manifests and of their service accounts. Those Secrets must exist already. This needs only a kubeconfig
with the role imagevault-ensure in the namespace. A tag that is stored already is not exported again.
The exit status is 0 once pods with these images will be admitted, 2 if no policy selects the namespace,
and 1 if an image cannot be exported, the time is up, or after another error.`,
		Example: `  helm template shop ./chart -n shop | imagevault ensure -n shop -f -
  imagevault ensure -n shop --pull-secret ghcr ghcr.io/acme/shop:2.0`,
		RunE: flags.run,
	}
	flags.cluster.addTo(cmd)
	cmd.Flags().VarP((*nonEmpty)(&flags.cluster.overrides.Context.Namespace), "namespace", "n", "the namespace of whatever names none (default the kubeconfig's)")
	cmd.Flags().StringArrayVarP(&flags.files, "file", "f", nil, "a `FILE` or directory of manifests, a list of images, or - for standard input")
	cmd.Flags().StringArrayVar(&flags.pullSecrets, "pull-secret", nil, "the `NAME` of another pull secret in the namespace to try")
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 10*time.Minute, "how long to wait for the exports")
	return cmd
}

func (f *ensureFlags) run(cmd *cobra.Command, args []string) error {
	if len(args)+len(f.files) == 0 {
		return misuse(cmd, errors.New("name an image, or give -f"))
	}
	if f.timeout <= 0 {
		return misuse(cmd, errors.New("--timeout must be more than 0"))
	}
	c, err := f.cluster.connect()
	if err != nil {
		return err
	}
	namespace, _, err := f.cluster.load().Namespace()
	if err != nil {
		return err
	}
	requests, err := f.readRequests(cmd, args, namespace)
	if err != nil {
		return err
	}
	run := &ensureRun{client: c, requests: requests, progress: progressOf(cmd), results: log.New(cmd.OutOrStdout(), "", 0), shown: sets.New[string]()}
	defer run.deleteRequests(cmd.Context())
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	if err = run.await(ctx); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("timed out after %s:\n  %s", f.timeout, strings.Join(run.outstanding(), "\n  "))
	}
	return err
}

// ensureRun creates ImageRequests, and follows them.
type ensureRun struct {
	client client.Client
	// requests have no name until they are created.
	requests          []*v1alpha1.ImageRequest
	progress, results *log.Logger
	// shown has the lines that have been printed.
	shown sets.Set[string]
	// trouble is why the last call to the API server failed, or nil.
	trouble error
}

func (r *ensureRun) await(ctx context.Context) error {
	poll, remind := time.NewTicker(ensurePollInterval), time.NewTicker(reminderInterval)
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
func (r *ensureRun) refresh(ctx context.Context, request *v1alpha1.ImageRequest) error {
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
func (r *ensureRun) show(request *v1alpha1.ImageRequest) {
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
	return plainText(strings.TrimSuffix(fmt.Sprintf("%s: %s is %s: %s", namespace, image.Image, image.State, image.Message), ": "))
}

// plainText keeps a message that quotes a registry from moving a terminal's cursor.
func plainText(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " ")
}

func imagesIn(request *v1alpha1.ImageRequest, state v1alpha1.BackupState) (lines []string) {
	for _, image := range request.Status.Images {
		if line := describeState(request.Namespace, image); image.State == state && !slices.Contains(lines, line) {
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
func (r *ensureRun) outstanding() (lines []string) {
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
			lines = append(lines, plainText(request.Namespace+": "+kube.Ready(request.Status.Conditions).Message))
		}
	}
	return lines
}

func (r *ensureRun) conclude() (err error) {
	for _, request := range r.requests {
		if ready := kube.Ready(request.Status.Conditions); ready.Status != metav1.ConditionTrue {
			r.progress.Print(plainText(ready.Message))
			err = errIncomplete
		}
	}
	if err == nil {
		r.progress.Print("Pods with these images will be admitted.")
	}
	return err
}

// deleteRequests ignores failures, since the manager deletes what is left. Exports that have begun go on.
func (r *ensureRun) deleteRequests(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	for _, request := range r.requests {
		if request.Name != "" {
			_ = r.client.Delete(ctx, request)
		}
	}
}
