package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	ensign "github.com/rotationalio/go-ensign"
	api "github.com/rotationalio/go-ensign/api/v1beta1"
	mimetype "github.com/rotationalio/go-ensign/mimetype/v1beta1"
)

const (
	topic = "orders"
	pause = 20 * time.Millisecond
	// An event gets no answer if its stream breaks, or if the answer comes before the client has begun to wait.
	answerTimeout = 3 * time.Second
)

// orders publishes numbered events, each until it is acknowledged.
type orders struct {
	count int
}

func order(number int) *ensign.Event {
	return &ensign.Event{
		Data:     []byte(fmt.Sprintf(`{"total":%d}`, number)),
		Metadata: ensign.Metadata{"number": strconv.Itoa(number)},
		Mimetype: mimetype.ApplicationJSON,
		Type:     &api.Type{Name: "Placed", MajorVersion: 1},
	}
}

func expectOrder(event *ensign.Event, number int) {
	offset, _ := event.Offset()
	expect(event.Equals(order(number)) && offset == uint64(number), "expected %d, and got %s at %d", number, event.Data, offset)
}

func isAcked(event *ensign.Event) bool {
	for start := time.Now(); time.Since(start) < answerTimeout; time.Sleep(time.Millisecond) {
		if acked, nack := event.Acked(); acked || nack != nil {
			return acked
		}
	}
	return false
}

func (o *orders) publish(client *ensign.Client, count int) {
	for end := o.count + count; o.count < end; time.Sleep(pause) {
		if event := order(o.count); client.Publish(topic, event) == nil && isAcked(event) {
			o.count++
		}
	}
}

// publishDuring publishes before, during and after the trouble.
func (o *orders) publishDuring(client *ensign.Client, trouble func()) {
	o.publish(client, 5)
	over := make(chan struct{})
	go func() {
		trouble()
		close(over)
	}()
	for {
		select {
		case <-over:
			o.publish(client, 5)
			return
		default:
			o.publish(client, 1)
		}
	}
}

// publishUntilReceived shows that a subscription is open again. It has missed what came while its node was down.
func (o *orders) publishUntilReceived(client *ensign.Client, subscription *ensign.Subscription) {
	for first := uint64(o.count); ; {
		o.publish(client, 1)
		for isQuiet := false; !isQuiet; {
			select {
			case event := <-subscription.C:
				offset, _ := event.Offset()
				expectOrder(event, int(offset))
				if offset >= first {
					return
				}
			case <-time.After(pause):
				isQuiet = true
			}
		}
	}
}

func receive(subscription *ensign.Subscription, first, end int) {
	for number := first; number < end; number++ {
		event := <-subscription.C
		expectOrder(event, number)
		expect(must(event.Ack()), "the event %d could not be acknowledged", number)
	}
}

// query expects every order once, and then those that a condition selects.
func (o *orders) query(ctx context.Context, client *ensign.Client) {
	for _, least := range []int{0, o.count - 3} {
		query := &api.Query{
			Query:  "SELECT * FROM orders WHERE total >= :least",
			Params: []*api.Parameter{{Name: "least", Value: &api.Parameter_I{I: int64(least)}}},
		}
		found := must(must(client.EnSQL(ctx, query)).FetchAll())
		expect(len(found) == o.count-least, "%d of %d events were found from %d on", len(found), o.count, least)
		for index, event := range found {
			expectOrder(event, least+index)
		}
	}
}
