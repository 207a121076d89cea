package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	logTailLines = 20
	logTailBytes = 4 << 10
	// logTimeout is short, because the store starts no Job while an unreachable kubelet is waited for.
	logTimeout = 2 * time.Second
)

// Installation is what all Jobs have in common. Its JSON is part of the fingerprints in status, so a change
// to these fields has every store probed, and every failed image tried, once more.
type Installation struct {
	Namespace string
	// Holder names this cluster in the store.
	Holder           string
	TrustedCA        string
	Image            string
	ImagePullPolicy  corev1.PullPolicy
	ImagePullSecrets []string
}

// Client lists, creates and deletes Jobs.
type Client struct {
	Installation
	API client.Client
	// Live reads from the API server. A cache could miss the newest Job, or have a pod older than its Job.
	Live client.Reader
	Pods corev1client.PodInterface
}

// List returns the Jobs of a store.
func (c *Client) List(ctx context.Context, store *v1alpha1.ImageStore) ([]*Job, error) {
	ofStore := []client.ListOption{client.InNamespace(c.Namespace), client.MatchingLabels{labelStoreUID: string(store.UID)}}
	var objects batchv1.JobList
	if err := c.Live.List(ctx, &objects, ofStore...); err != nil || len(objects.Items) == 0 {
		return nil, err
	}
	var pods corev1.PodList
	if err := c.Live.List(ctx, &pods, ofStore...); err != nil {
		return nil, err
	}
	jobs := make([]*Job, len(objects.Items))
	for i := range objects.Items {
		jobs[i] = &Job{Object: &objects.Items[i]}
		for p := range pods.Items {
			if metav1.IsControlledBy(&pods.Items[p], jobs[i].Object) {
				jobs[i].Pod = &pods.Items[p]
			}
		}
	}
	return jobs, nil
}

// DryRun returns the error with which the API server would refuse the Job, if any.
func (c *Client) DryRun(ctx context.Context, store *v1alpha1.ImageStore, access Access, request Request) error {
	return c.API.Create(ctx, c.newJob(store, access, request), client.DryRunAll)
}

// Start creates the Job and then the Secret with its order, so that no Secret ever exists without an owner.
func (c *Client) Start(ctx context.Context, store *v1alpha1.ImageStore, access Access, request Request) (*Job, error) {
	order := work.Order{
		Kind: request.Kind, Store: access.location, StoreID: store.Status.ID, Holder: c.Holder, TrustedCA: c.TrustedCA, Details: request.Order,
	}
	if from := request.From; from != nil {
		order.From = from.location()
		order.FromID = from.Status.ID
	}
	encoded, err := order.Encode()
	if err != nil {
		return nil, err
	}
	job := &Job{Object: c.newJob(store, access, request)}
	if err := c.API.Create(ctx, job.Object); err != nil {
		return nil, err
	}
	err = c.API.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: c.Namespace, Name: job.Name(), Labels: kube.JobLabels(),
			OwnerReferences: OwnedBy(job.Object, batchv1.SchemeGroupVersion.String(), "Job"),
		},
		Immutable: new(true),
		Data:      map[string][]byte{work.OrderFile: encoded},
	})
	if err != nil {
		return nil, errors.Join(err, c.Delete(ctx, job))
	}
	return job, nil
}

// Delete deletes a Job, and through the garbage collector its pod and its Secret.
func (c *Client) Delete(ctx context.Context, job *Job) error {
	err := c.API.Delete(ctx, job.Object, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete Job %s: %w", job.Name(), err)
	}
	return nil
}

// LogTail returns the last lines that a Job logged. It is empty unless the container has ended.
func (c *Client) LogTail(ctx context.Context, job *Job) (string, error) {
	if job.state().Terminated == nil {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	tail, err := c.Pods.GetLogs(job.Pod.Name, &corev1.PodLogOptions{Container: ContainerName, TailLines: new(int64(logTailLines))}).Do(ctx).Raw()
	if err != nil {
		return "", err
	}
	text := work.WithoutEvents(string(tail))
	return text[max(len(text)-logTailBytes, 0):], nil
}
