//! gRPC calls whose requests are encoded already.

use std::marker::PhantomData;

use bytes::BufMut;
use prost::Message;
use tonic::Status;
use tonic::client::Grpc;
use tonic::codec::{BufferSettings, Codec, EncodeBuf, Encoder};
use tonic::transport::Channel;
use tonic_prost::ProstDecoder;

/// A message from a node.
pub(super) trait Reply: Message + Default + 'static {}

impl<T: Message + Default + 'static> Reply for T {}

/// A request that can write its own encoding.
pub(super) trait Encoding: Send + Sync + 'static {
    fn write(&self, buffer: &mut impl BufMut);
}

impl Encoding for Vec<u8> {
    fn write(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(self);
    }
}

pub(super) struct Encoded<Request, Answer> {
    buffer_bytes: usize,
    messages: PhantomData<fn(Request) -> Answer>,
}

impl<Request, Answer> Encoded<Request, Answer> {
    pub(super) fn for_stream() -> Self {
        Self { buffer_bytes: 32 << 10, messages: PhantomData }
    }

    pub(super) fn for_call() -> Self {
        Self { buffer_bytes: 1 << 10, messages: PhantomData }
    }
}

impl<Request: Encoding, Answer: Reply> Codec for Encoded<Request, Answer> {
    type Encode = Request;
    type Decode = Answer;
    type Encoder = Self;
    type Decoder = ProstDecoder<Answer>;

    fn encoder(&mut self) -> Self {
        Self { ..*self }
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(self.buffer_settings())
    }
}

impl<Request: Encoding, Answer> Encoder for Encoded<Request, Answer> {
    type Item = Request;
    type Error = Status;

    fn encode(&mut self, request: Request, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        request.write(buffer);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(self.buffer_bytes, 64 << 10)
    }
}

pub(super) async fn ready_grpc(channel: Channel) -> Result<Grpc<Channel>, Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc)
}
