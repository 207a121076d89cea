package work_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

// kubeletLimit is one container's share of the 12 KiB of messages in a pod of four.
const kubeletLimit = (12 << 10) / 4

func TestOrderRoundTrip(t *testing.T) {
	order := wire.Order{
		Version: work.Version, Task: wire.Export, Store: backend.Location{S3: &backend.S3{Bucket: "images"}}, Holder: "prod",
		Images: []wire.Image{{Reference: "images.test/shop:1", Credentials: []work.Credential{{Username: "u", Password: "p"}}}},
	}
	data, err := order.Encode()
	require.NoError(t, err)
	decoded, err := wire.DecodeOrder(data)
	require.NoError(t, err)
	assert.Equal(t, order, decoded)
}

func TestOrderMustFitASecret(t *testing.T) {
	_, err := wire.Order{TrustedCA: strings.Repeat("x", work.MaxOrderBytes)}.Encode()
	assert.ErrorContains(t, err, "over the limit")
}

func TestOtherVersionsAreRefused(t *testing.T) {
	_, err := wire.DecodeOrder([]byte(`{"version":2}`))
	assert.ErrorContains(t, err, "same image")
	_, err = wire.DecodeReport([]byte(`{"version":2}`))
	assert.ErrorContains(t, err, "same image")
}

func roundTrip(t *testing.T, report wire.Report) wire.Report {
	t.Helper()
	data, err := report.Encode()
	require.NoError(t, err)
	require.LessOrEqual(t, len(data), kubeletLimit)
	decoded, err := wire.DecodeReport(data)
	require.NoError(t, err)
	return decoded
}

func TestLongReportLosesItsLastAnswers(t *testing.T) {
	answers := make([]work.Answer, 100)
	for i := range answers {
		answers[i] = work.Answer{Index: i, Digest: strings.Repeat("d", 71)}
	}
	kept := roundTrip(t, wire.Report{Answers: answers}).Answers
	require.NotEmpty(t, kept)
	assert.Equal(t, answers[:len(kept)], kept)
}

func TestLongMessageKeepsBothEnds(t *testing.T) {
	fault := &work.Fault{Reason: "Failed", Message: "start" + strings.Repeat("é", 4000) + "cause"}
	assert.Regexp(t, "^starté+ … é+cause$", roundTrip(t, wire.Report{Fault: fault}).Fault.Message)
}

func TestOneAnswerAlwaysFits(t *testing.T) {
	for _, answer := range []work.Answer{
		{Digest: "sha256:d", Platforms: slices.Repeat([]string{strings.Repeat("p", 200)}, 100)},
		{Fault: &work.Fault{Reason: "Failed", Message: strings.Repeat("<", 5000)}}, // JSON spends six bytes on each
	} {
		assert.Len(t, roundTrip(t, wire.Report{Answers: []work.Answer{answer}}).Answers, 1)
	}
}
