<?xml version="1.0" encoding="UTF-8"?>
<!-- Only names the jars. `run` compiles with javac. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>quorlog</groupId>
  <artifactId>axon-java-suite</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.axoniq</groupId>
      <artifactId>axonserver-connector-java</artifactId>
      <version>2025.2.1</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.16</version>
    </dependency>
  </dependencies>
</project>
