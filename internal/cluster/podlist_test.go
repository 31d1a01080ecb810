package cluster

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	gt "echelon.dev/echelon/test/grouptest"
)

// podLists returns the metadata of so many pods, and a list of it in each encoding.
func podLists(t *testing.T, count int) (want []string, encoded map[string][]byte) {
	t.Helper()
	list := &metav1.PartialObjectMetadataList{
		TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"},
		ListMeta: metav1.ListMeta{ResourceVersion: "9"},
	}
	for i := range count {
		meta := gt.Zone("a", count).PodObject(i).ObjectMeta
		meta.ResourceVersion, meta.Generation = fmt.Sprint(i+1), 300
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: meta})
		want = append(want, fmt.Sprint(meta.Name, meta.UID, meta.ResourceVersion, meta.Labels))
	}
	var binary bytes.Buffer
	require.NoError(t, protobuf.NewSerializer(nil, nil).Encode(list, &binary))
	text, err := json.Marshal(list)
	require.NoError(t, err)
	return want, map[string][]byte{"protobuf": binary.Bytes(), "JSON": text}
}

func describeList(body []byte) (pods []string, err error) {
	err = decodePodList(bufio.NewReader(iotest.OneByteReader(bytes.NewReader(body))), func(pod listedPod) error {
		meta, err := pod.metadata()
		pods = append(pods, fmt.Sprint(pod.name, pod.uid, pod.version, meta.Labels))
		return err
	})
	return pods, err
}

func TestAListOfPodsIsReadWholeOrNotAtAll(t *testing.T) {
	for _, count := range []int{0, 1, 3} {
		want, encoded := podLists(t, count)
		for encoding, body := range encoded {
			got, err := describeList(body)
			require.NoError(t, err, encoding)
			require.Equal(t, want, got, encoding)
			for length := range len(body) {
				if got, err := describeList(body[:length]); err == nil {
					require.Equal(t, want, got, "%s cut to %d bytes", encoding, length)
				}
			}
		}
	}
}

func TestAnAnswerThatIsNoListOfPodsIsNotTakenForAnEmptyOne(t *testing.T) {
	for _, body := range []string{"", "{}", "null", `{"kind": "Status"}`, "<html>", protobufPrefix} {
		_, err := describeList([]byte(body))
		require.ErrorIs(t, err, errNotAList, body)
	}
}
